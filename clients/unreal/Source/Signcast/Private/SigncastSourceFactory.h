#pragma once

#include "CoreMinimal.h"
#include "LiveLinkSourceFactory.h"
#include "SigncastSourceFactory.generated.h"

/** The entry in Live Link's Add Source menu. A preset stores every setting except the token, which is read from SIGNCAST_TOKEN. */
UCLASS()
class USigncastSourceFactory : public ULiveLinkSourceFactory
{
	GENERATED_BODY()

public:
	virtual FText GetSourceDisplayName() const override { return INVTEXT("Signcast"); }
	virtual FText GetSourceTooltip() const override { return INVTEXT("Signing from a Signcast server, retargeted to your character"); }
	virtual TSharedPtr<ILiveLinkSource> CreateSource(const FString& ConnectionString) const override;
#if WITH_EDITOR
	virtual EMenuType GetMenuType() const override { return EMenuType::SubPanel; }
	virtual TSharedPtr<SWidget> BuildCreationPanel(FOnLiveLinkSourceCreated OnCreated) const override;
#endif
};
